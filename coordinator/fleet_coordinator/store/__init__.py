"""The embedded SQLite store: runs, their events, and saved hosts."""
