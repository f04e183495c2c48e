"""`summary`: the table of a corrected fit beside the plain one."""
