"""Games that attach over TCP, such as an editor in which a designer has pressed Play."""
