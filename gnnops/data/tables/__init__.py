"""From a file or a frame to columns, from columns to roles, and from roles to graphs."""
