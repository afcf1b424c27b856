"""What a profile says about a bare network, which records neither its preprocessing nor what its outputs mean."""
