CREATE TABLE t (a INT PRIMARY KEY, b INT, c NVARCHAR(5))
SELECT 1 ==> error 257
SELECT * FROM t WHERE (a, b) > (1, 2) ==> error 7
SELECT * FROM t WHERE a ==> error 257
SELECT a = 1 FROM t ==> error 257
SELECT a FROM t WHERE a == 1 ==> error 257
SELECT a % 2 FROM t ==> error 257
SELECT a FROM t OFFSET 1 ==> error 257
SELECT a FROM t; SELECT a FROM t ==> error 257
SELECT 'open FROM t ==> error 257
SELECT a FROM t TABLESAMPLE BERNOULLI (0) ==> error 257
INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b') ==> error 257
DROP TABLE IF EXISTS t ==> error 257
CREATE TABLE IF NOT EXISTS u (a INT) ==> error 257
CREATE TABLE u (order INT) ==> error 257
CREATE TABLE u (a STRING) ==> error 264
CREATE TABLE u (a NVARCHAR(5001)) ==> error 267
CREATE TABLE u (a DECIMAL(39, 2)) ==> error 318
CREATE TABLE u (a INT, a INT) ==> error 308
CREATE TABLE u (a INT DEFAULT 'x') ==> error 336
CREATE TABLE u (a NCLOB PRIMARY KEY) ==> error 320
CREATE TABLE t (a INT) ==> error 288
CREATE TABLE nowhere.u (a INT) ==> error 362
ALTER TABLE t ADD COLUMN d INT ==> error 257
SELECT * FROM "t" ==> error 259
SELECT "a" FROM t ==> error 260
SELECT t.a FROM t x ==> error 260
SELECT a FROM t x, t y ==> error 268
SELECT a, COUNT(*) FROM t ==> error 276
SELECT a FROM t GROUP BY b ==> error 277
SELECT b FROM t GROUP BY b + 1 ==> error 277
SELECT a FROM t WHERE MAX(a) = 1 ==> error 275
SELECT a FROM t ORDER BY 2 ==> error 280
SELECT a FROM t UNION SELECT a, b FROM t ==> error 426
SELECT NO_SUCH(a) FROM t ==> error 328
SELECT LEFT(c) FROM t ==> error 316
SELECT a FROM t WHERE a = ? ==> error 340
INSERT INTO t VALUES (1, 2) ==> error 270
INSERT INTO t (a) VALUES (1, 2) ==> error 269
DELETE FROM SYS.TABLES ==> error 258

-- HANA has these and the simulator does not.
CREATE TABLE u (a BINARY(5)) ==> error 7
MERGE INTO t USING t s ON 1 = 1 WHEN MATCHED THEN DELETE ==> error 7
SELECT HASH_MD5(c) FROM t ==> error 7
SELECT 1 FROM DUMMY WITH HINT (USE_OLAP_PLAN) ==> error 7

SELECT 1 FROM DUMMY ORDER BY 1 LIMIT 1 WITH HINT (IGNORE_PLAN_CACHE) ==> 1
SELECT * FROM (SELECT 1 FROM DUMMY WITH HINT (IGNORE_PLAN_CACHE)) ==> error 7
