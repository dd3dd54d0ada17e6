"""Records -> one DataFrame -> views of its studies -> tables and figures. No torch, and nothing of the paper."""
