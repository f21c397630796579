"""`trainwarden ui`: a read-only web page, and the single file of `explain --html`."""
