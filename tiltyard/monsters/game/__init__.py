"""Any game behind one interface: its declaration, its features, the designer's rules."""
