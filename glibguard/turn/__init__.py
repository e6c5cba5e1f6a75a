"""The records of one turn: what was asked, and what the model wrote."""
