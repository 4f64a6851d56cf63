"""Many devices and hosts: how they meet, where arrays live, and what a chip can do."""
