"""Pages and curves made from run folders."""
