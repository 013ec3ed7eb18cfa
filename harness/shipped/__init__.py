"""What runs a shipped folder. `harness ship` copies loader.py into the folder, so it imports nothing of ours."""
