"""What an agent did, in terms that mean the same on every harness, and assertions on that."""
