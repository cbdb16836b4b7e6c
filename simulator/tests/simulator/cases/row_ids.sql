CREATE COLUMN TABLE t (x INT, y INT)
INSERT INTO t SELECT ELEMENT_NUMBER * 10, 0 FROM SERIES_GENERATE_INTEGER(1, 0, 3)
UPDATE t SET x = 11 WHERE "$rowid$" = 1 ==> 1 rows
SELECT "$rowid$", t.* FROM t ORDER BY t."$rowid$" ==> 2|20|0; 3|30|0; 4|11|0
SELECT MIN("$rowid$"), MAX(a."$rowid$") FROM t a ==> 2|4
SELECT MAX("$rowid$") FROM t WHERE y = 0 ==> 4
SELECT * FROM t WHERE y = 0 AND "$rowid$" > 2 ORDER BY "$rowid$" LIMIT 1 ==> 30|0
SELECT * FROM (SELECT "$rowid$" FROM t WHERE x = 20) ==> 2
SELECT a."$rowid$", b."$rowid$" FROM t a LEFT JOIN t b ON b.x = a.x + 10 ORDER BY 1 ==> 2|3; 3|NULL; 4|NULL
SELECT a."$rowid$", b."$rowid$" FROM t a RIGHT JOIN t b ON b.x = a.x + 10 ORDER BY 2 ==> NULL|2; 2|3; NULL|4
SELECT "$rowid$" FROM (SELECT * FROM t) ==> error 260
CREATE ROW TABLE r (x INT)
SELECT "$rowid$" FROM r ==> error 260
