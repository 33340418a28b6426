"""The one training loop, and what surrounds it: the job folder, tasks and optimisers."""
