"""What every route shares: access, errors, wire types, retries, and starting a job."""
