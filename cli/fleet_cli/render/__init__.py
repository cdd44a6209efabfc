"""From results to terminal lines and JSON documents."""
