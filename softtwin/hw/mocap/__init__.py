"""Motion capture as a pose sensor."""
