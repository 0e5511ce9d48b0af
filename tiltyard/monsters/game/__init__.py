"""Any game behind one interface: its declaration, its observations and its environments."""
