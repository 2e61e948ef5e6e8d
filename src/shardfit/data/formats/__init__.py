"""A file for each format that holds a table, and the parts that the text formats share."""
