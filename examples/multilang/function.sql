-- Word count with a Storm bolt in Python as the splitter. It needs pystorm: pip install pystorm
--   tine run examples/multilang/function.sql

CREATE FUNCTION split_sentence(sentence TEXT) RETURNS TABLE (word TEXT)
  LANGUAGE SHELL AS '${python:-python3} examples/multilang/split_sentence.py';

CREATE SOURCE sentences (sentence TEXT)
  WITH (connector = 'file', path = '${input:-examples/data/sentences.txt}', format = 'text');

counts = sentences
  |> each(split_sentence(sentence) AS word)
  |> groupBy(word)
  |> persistentAggregate(count() AS n);

-- The same bolt splits the argument of a call.
CREATE DRPC words AS SELECT word, n FROM split_sentence($args) JOIN counts USING (word) ORDER BY word;

CALL words('the and');
