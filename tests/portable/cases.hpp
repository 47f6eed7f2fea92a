// Small problems that reach every group of kernels, with the same inputs on every machine.
#pragma once

#include <string>
#include <vector>

struct Answer {
    std::string name;
    std::vector<double> values;
    double tolerance;  // relative to the largest value
};

// Run every problem on the active instruction set.
std::vector<Answer> run_cases();
