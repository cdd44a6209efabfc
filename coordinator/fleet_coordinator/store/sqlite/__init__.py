"""The two SQLite files, which hold the store and its index. Errors of `sqlite3` never leave this folder."""
