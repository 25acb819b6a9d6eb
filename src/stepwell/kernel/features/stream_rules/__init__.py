"""What follows when a stream rule matches. The driver finds matches, and holds back or masks their text."""
