"""What goes in a paper: the table, the figure and the methods paragraph."""
