"""`hpo reproduce study`: an ablation study of the components of the objective."""
