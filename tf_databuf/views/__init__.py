"""Views: snapshots that are recipes over other snapshots, and copy no stored value."""
