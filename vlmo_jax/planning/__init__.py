"""What a run would need, found by compiling its step for devices that are not here."""
