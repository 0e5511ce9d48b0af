"""The studio: a local web page on which a designer watches, questions and edits monsters."""
