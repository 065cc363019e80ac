"""What a job does, and the ways to start one."""
