"""Facts about a graph: its cost, its coupled filters, and how much each filter matters."""
