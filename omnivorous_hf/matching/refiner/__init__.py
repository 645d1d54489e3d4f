"""The learned stage that refines the encoder's coarse matches."""
