"""What a designer judges a monster with: the studio's views and their server, and the red team."""
