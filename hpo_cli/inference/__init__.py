"""Using a saved policy: from Python, as an exported file, or as a video."""
