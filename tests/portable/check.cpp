// check_kernels write FILE     records the answers of the baseline kernels
// check_kernels compare FILE   holds every instruction set that this processor has to them
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

#include "cases.hpp"
#include "dispatch.hpp"

namespace {

gb::Isa chosen = gb::Isa::baseline;

bool write(const char* path) {
    std::ofstream file(path);
    file.precision(17);
    for (const Answer& answer : run_cases())
        for (const double value : answer.values) file << value << '\n';
    return file.good();
}

bool agrees(const Answer& answer, std::istream& recorded) {
    std::vector<double> expected(answer.values.size());
    double largest = 0;
    for (double& value : expected) {
        recorded >> value;
        largest = std::max(largest, std::abs(value));
    }
    if (!recorded || largest == 0) return false;
    const auto is_close = [&](double a, double b) { return std::abs(a - b) <= answer.tolerance * largest; };
    return std::equal(expected.begin(), expected.end(), answer.values.begin(), is_close);
}

bool compare(const char* path, gb::Isa isa, const char* name) {
    chosen = isa;
    std::ifstream recorded(path);
    const std::vector<Answer> answers = run_cases();
    std::size_t n_agreeing = 0;
    for (const Answer& answer : answers) {
        if (agrees(answer, recorded)) ++n_agreeing;
        else std::cout << "  " << answer.name << " differs\n";
    }
    std::cout << "  " << name << ": " << n_agreeing << " of " << answers.size() << " answers agree\n";
    return n_agreeing == answers.size();
}

}  // namespace

gb::Isa gb::active_isa() { return chosen; }

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    if (argv[1] == std::string("write")) return !write(argv[2]);
    bool passed = compare(argv[2], gb::Isa::baseline, "baseline");
    if (gb::has_avx2()) passed &= compare(argv[2], gb::Isa::avx2, "avx2");
    if (gb::has_avx512()) passed &= compare(argv[2], gb::Isa::avx512, "avx512");
    return !passed;
}
