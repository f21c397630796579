"""The commands that change jobs. They act with the user's own rights."""
