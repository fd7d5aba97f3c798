-- Archives readings as Parquet, in a folder for each day. With -p output=s3://bucket/readings, they go to S3.
CREATE SOURCE readings (timestamp TIMESTAMP, value DOUBLE)
  WITH (connector = 'file', path = '${input:-examples/data/temperatures.csv}');

CREATE SINK archive AS SELECT timestamp, value, timestamp::DATE AS day FROM readings
  WITH (connector = 'file', path = '${output:-readings}', format = 'parquet', partition_by = 'day');
