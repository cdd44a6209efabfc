"""The page of `fleet history -o FILE`."""
