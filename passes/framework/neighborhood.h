#pragma once

#include "passes/framework/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/quantized_groups.h"
