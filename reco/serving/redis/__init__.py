"""Redis: publishing lists, pulling memberships, and the live graph."""
