"""Finding bugs: probes with known answers, and agents with planted faults to practise on."""
