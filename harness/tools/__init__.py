"""One product each, built on the engine. None knows another."""
