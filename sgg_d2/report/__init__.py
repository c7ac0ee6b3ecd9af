"""One self-contained page that compares runs, and its tables in LaTeX and Markdown."""
