"""The solvers of the dual, the policy that picks among them, and angles."""
