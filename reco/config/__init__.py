"""Every option, declared once. Nothing here imports NumPy or Arrow."""
