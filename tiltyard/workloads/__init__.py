"""The kinds of run. Each says how its runs are planned, loaded, evaluated and exported."""
