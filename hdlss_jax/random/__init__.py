"""The random stream: bits, variates, χ² and rows of Z."""
