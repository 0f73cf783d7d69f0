/* A program written against Headrace 0.1, which every later version must run as it is. */
#ifndef CLIENT_H
#define CLIENT_H

#include <headrace/headrace.h>

/* Each ends the program, and names the line, unless all is well. */
#define CALL(call) expect_success((call), __FILE__, __LINE__)
#define REFUSED(call, code) expect_refusal((call), (code), __FILE__, __LINE__)
#define EXPECT(condition) expect_true((condition), #condition, __FILE__, __LINE__)
#define NEAR(value, answer) expect_near((value), (answer), __FILE__, __LINE__)

void expect_success(headrace_error* error, const char* file, int line);
void expect_refusal(headrace_error* error, headrace_code code, const char* file, int line);
void expect_true(int holds, const char* condition, const char* file, int line);
void expect_near(double value, double answer, const char* file, int line);

/* These read the stored files from the working folder. */
void test_training(void);
void test_stored_checkpoints(void);
void test_window(void);
void test_planner(void);
void test_stored_schedule(void);
void test_stored_config(void);
void test_composed_model(void);
void test_stored_model(void);

/* Makes the checkpoints that test_stored_checkpoints reads. */
void write_checkpoints(void);

#endif
