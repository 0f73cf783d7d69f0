#ifndef CLIENT_H
#define CLIENT_H

#include <headrace/headrace.h>

#define EXPECT(condition) expect_true((condition), #condition, __FILE__, __LINE__)
#define CALL(call) expect_success((call), __FILE__, __LINE__)
#define NEAR(value, answer) expect_near((value), (answer), __FILE__, __LINE__)

void expect_true(int holds, const char* condition, const char* file, int line);
void expect_success(headrace_error* error, const char* file, int line);
void expect_near(double value, double answer, const char* file, int line);

void write_jobs(void);
void test_stored_jobs(void);
void test_stored_config(void);

#endif
