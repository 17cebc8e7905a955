# For large images: three strided convolutions, the first of agent.filters, then agent.hidden
name: strided
