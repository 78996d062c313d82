"""Settings: `conf/` holds their values, `schema` their types and ranges, and `compose` puts a job's together."""
