CREATE TABLE t (id INT PRIMARY KEY, n INT)
INSERT INTO t SELECT ELEMENT_NUMBER, 0 FROM SERIES_GENERATE_INTEGER(1, 0, 2)

-- Readers see only what is committed; REPEATABLE READ keeps its snapshot.
R: SET TRANSACTION ISOLATION LEVEL REPEATABLE READ
A: UPDATE t SET n = 1 WHERE id = 1
A: INSERT INTO t VALUES (3, 0)
B: SELECT * FROM t ORDER BY id ==> 1|0; 2|0
R: SELECT * FROM t ORDER BY id ==> 1|0; 2|0
A: COMMIT
DELETE FROM t WHERE id = 3
B: SELECT * FROM t ORDER BY id ==> 1|1; 2|0
R: SELECT * FROM t ORDER BY id ==> 1|0; 2|0
R: UPDATE t SET n = 5 WHERE id = 1 ==> error 138
R: SELECT * FROM t ORDER BY id ==> 1|1; 2|0
R: COMMIT

-- After a wait, READ COMMITTED evaluates the statement again.
A: UPDATE t SET n = n + 1 WHERE id = 1
B: UPDATE t SET n = n + 10 ==> waits
A: COMMIT
B: resumes ==> 2 rows
C: UPDATE t SET n = 0 WHERE n = 2 ==> waits
B: COMMIT
C: resumes ==> 0 rows
C: COMMIT
SELECT * FROM t ORDER BY id ==> 1|12; 2|10

-- An open insert or delete holds its key.
A: INSERT INTO t VALUES (3, 0)
B: INSERT INTO t VALUES (3, 1) ==> waits
A: ROLLBACK
B: resumes ==> 1 rows
A: INSERT INTO t VALUES (3, 2) ==> waits
B: COMMIT
A: resumes ==> error 301
A: DELETE FROM t WHERE id = 3
B: UPSERT t VALUES (3, 4) WITH PRIMARY KEY ==> waits
A: INSERT INTO t VALUES (3, 3)
A: COMMIT
B: resumes ==> 1 rows
B: COMMIT
SELECT n FROM t WHERE id = 3 ==> 4

-- A deadlock and a timeout each roll the whole transaction back.
A: UPDATE t SET n = 0 WHERE id = 1
B: SELECT n FROM t WHERE id = 2 FOR UPDATE ==> 10
B: DELETE FROM t WHERE id = 3
A: UPDATE t SET n = 0 WHERE id = 2 ==> waits
B: UPDATE t SET n = 1 WHERE id = 1 ==> error 133
A: resumes ==> 1 rows
T: SET TRANSACTION LOCK WAIT TIMEOUT 1
T: DELETE FROM t WHERE id = 3 ==> 1 rows
T: DELETE FROM t WHERE id = 1 ==> error 131
T: SELECT COUNT(*) FROM t ==> 3

-- DDL waits for open writers and holds new ones back, but not readers.
CREATE TABLE log (id INT)
T: DROP TABLE t ==> error 131
T: LOCK TABLE t IN EXCLUSIVE MODE NOWAIT ==> error 146
D: CREATE TRIGGER i AFTER INSERT ON t REFERENCING NEW ROW n FOR EACH ROW
  BEGIN INSERT INTO log VALUES (:n.id); END ==> waits
B: INSERT INTO t VALUES (5, 0) ==> waits
A: INSERT INTO t VALUES (4, 0) ==> 1 rows
SELECT COUNT(*) FROM t ==> 3
A: COMMIT
D: resumes
B: resumes ==> 1 rows
B: COMMIT
SELECT * FROM log ==> 5
A: LOCK TABLE t IN EXCLUSIVE MODE
B: DELETE FROM t ==> waits
A: DELETE FROM t WHERE id = 5
A: COMMIT
B: resumes ==> 4 rows
