"""From effects to actions: who gets which arm, and at what price."""
