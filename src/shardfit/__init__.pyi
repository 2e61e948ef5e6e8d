# For type checkers and editors, as `__init__.py` imports these only on first use.
from shardfit.errors import InputError as InputError
from shardfit.job.loading import load_job as load_job
from shardfit.model import Model as Model
from shardfit.model import load as load
from shardfit.nets.estimators import NetClassifier as NetClassifier
from shardfit.nets.estimators import NetRegressor as NetRegressor
from shardfit.pca.estimator import PCA as PCA
from shardfit.scorecard.estimator import ScorecardClassifier as ScorecardClassifier
from shardfit.topics.estimator import LDA as LDA
from shardfit.trees.estimators import AutoClassifier as AutoClassifier
from shardfit.trees.estimators import AutoRegressor as AutoRegressor
from shardfit.trees.estimators import GBTClassifier as GBTClassifier
from shardfit.trees.estimators import GBTRegressor as GBTRegressor
from shardfit.trees.estimators import RandomForestClassifier as RandomForestClassifier
from shardfit.trees.estimators import RandomForestRegressor as RandomForestRegressor

__version__: str
