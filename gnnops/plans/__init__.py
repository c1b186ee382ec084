"""What ops read: graphs, tuple and run spaces, groups, patterns and templates."""
