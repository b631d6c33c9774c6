"""From a formula to the columns of a model: its plan, its rows in a block, and its coding."""
